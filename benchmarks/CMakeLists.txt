find_package(benchmark REQUIRED)

add_executable(kernel_benchmarks kernels.cc)
set_source_files_properties(kernels.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
oarlock_configure(kernel_benchmarks)
target_link_libraries(kernel_benchmarks PRIVATE oarlock_framework benchmark::benchmark_main)
