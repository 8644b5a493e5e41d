oarlock_library(oarlock_serving oarlock_inference oarlock_distributed PkgConfig::http simdjson::simdjson)
oarlock_protobuf(oarlock_serving serving_config)
oarlock_protobuf(oarlock_serving open_inference GRPC)
set_source_files_properties(model_service.cc PROPERTIES COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")

add_executable(oarlock-serve serve_main.cc)
oarlock_link(oarlock-serve)
target_link_libraries(oarlock-serve PRIVATE oarlock_serving gflags)

# `oarlock serve` looks for the program inside the package.
if(SKBUILD)
  install(TARGETS oarlock-serve RUNTIME DESTINATION oarlock)
else()
  install(TARGETS oarlock-serve RUNTIME)
  if(OARLOCK_PYTHON)
    set_target_properties(oarlock-serve PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/oarlock)
  endif()
endif()
