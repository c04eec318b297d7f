from tests.also_traced import execution as execution
