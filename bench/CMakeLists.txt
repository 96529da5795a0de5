add_executable(tfx-bench-policies policies.cpp)
target_link_libraries(tfx-bench-policies PRIVATE tfx::compiled benchmark::benchmark)
tfx_add_warnings(tfx-bench-policies)
