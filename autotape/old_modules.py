"""Modules of an earlier release that have moved. A pickle names a class by its module."""

import sys

import autotape.tape as tape
from autotape.backends import compile_log
from autotape.debug import anomalies, explanation
from autotape.ops.random import generator

sys.modules.update(
    {
        "autotape.gradients.explanation": explanation,
        "autotape.gradients.tape": tape,
        "autotape.ops.generator": generator,
        "autotape.runtime.anomalies": anomalies,
        "autotape.runtime.compile_log": compile_log,
    }
)
