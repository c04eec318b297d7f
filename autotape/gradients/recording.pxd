from autotape.ir.call cimport Call
from autotape.runtime.hot_path cimport Node
