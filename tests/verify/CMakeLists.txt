# `tegula verify` over a compiler with a fault, for tests/python/test_verify.py. It is not installed.
add_executable(verify-with-fault planted_faults.cpp)
tegula_use_mlir(verify-with-fault)
target_link_libraries(verify-with-fault PRIVATE tegula_verify)
