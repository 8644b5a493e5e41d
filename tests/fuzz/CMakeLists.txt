# The libFuzzer programs. scripts/fuzz builds and runs them.
function(oarlock_fuzzer name)
  add_executable(${name} ${name}_fuzzer.cc)
  oarlock_configure(${name})
  target_link_libraries(${name} PRIVATE oarlock_framework oarlock_io ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endfunction()

# The server without its sockets and its watcher, which would need all of distributed/ and gRPC.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/serving/*.cc)
list(FILTER sources EXCLUDE REGEX "(listeners?|_main|/model_source|/table_delta|/updater)\\.cc$")
add_library(handlers OBJECT ${sources} ${PROJECT_SOURCE_DIR}/distributed/metrics.cc)
oarlock_configure(handlers)
oarlock_protobuf(handlers ../../serving/serving_config)
oarlock_protobuf(handlers ../../serving/open_inference)
target_compile_definitions(handlers PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
target_link_libraries(handlers PUBLIC oarlock_io simdjson::simdjson)

oarlock_fuzzer(multi_slot)
oarlock_fuzzer(delimited)
oarlock_fuzzer(pair)
oarlock_fuzzer(model oarlock_operators oarlock_inference handlers)
oarlock_fuzzer(request oarlock_operators oarlock_inference handlers)
