oarlock_library(oarlock_framework fmt::fmt Threads::Threads PkgConfig::xxhash ${DNNL_LIBRARY} ${OPENMP_LIBRARY})
target_link_libraries(oarlock_framework PRIVATE Eigen3::Eigen)
oarlock_protobuf(oarlock_framework program_desc)
set_source_files_properties(cpu_rows.cc table_block.cc hash_table.cc PROPERTIES COMPILE_OPTIONS "${OARLOCK_KERNEL_FLAGS}")
set_source_files_properties(convolution_parts.cc PROPERTIES COMPILE_OPTIONS "${OARLOCK_KERNEL_FLAGS}")
set_source_files_properties(dense_product.cc sparse_product.cc convolution_depthwise.cc convolution_winograd.cc
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
if(OARLOCK_ARCH STREQUAL "x86-64-v3")
  set_source_files_properties(processor_check.cc PROPERTIES COMPILE_OPTIONS "-march=x86-64;-DOARLOCK_NEEDS_AVX2")
endif()
# The other sources of gpu/ hold kernels, and belong to a back end.
target_sources(oarlock_framework PRIVATE gpu/backend.cc gpu/gpu.cc gpu/stream.cc)
target_link_libraries(oarlock_framework PUBLIC ${CMAKE_DL_LIBS})
if(OARLOCK_SANITIZE MATCHES "undefined")
  # The type information of Stream, which this check needs, lies in the back end.
  set_source_files_properties(gpu_runner.cc gpu/gpu.cc gpu/stream.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
endif()

add_library(oarlock_framework_archive STATIC EXCLUDE_FROM_ALL
            "$<FILTER:$<TARGET_OBJECTS:oarlock_framework>,EXCLUDE,program_bytes|program_desc>")
set_target_properties(oarlock_framework_archive PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(oarlock_framework_archive INTERFACE fmt::fmt Threads::Threads PkgConfig::xxhash ${DNNL_LIBRARY}
                      ${OPENMP_LIBRARY})
if(OARLOCK_CUDA)
  add_subdirectory(cuda)
endif()
