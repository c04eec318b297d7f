from autotape.support cimport cpython
