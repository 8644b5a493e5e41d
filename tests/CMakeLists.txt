find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS framework/*.cc operators/*.cc io/*.cc distributed/*.cc)
add_executable(oarlock_tests ${sources})
oarlock_link(oarlock_tests)
target_link_libraries(oarlock_tests PRIVATE GTest::gmock GTest::gtest_main)
# Optimising GoogleTest's macros takes longer than running them.
target_compile_options(oarlock_tests PRIVATE -O0)
add_test(NAME oarlock_tests COMMAND oarlock_tests)

# For `scripts/test sweep`, which builds no more than this.
add_executable(call_runner EXCLUDE_FROM_ALL operators/variations/call_runner.cc)
oarlock_configure(call_runner)
target_link_libraries(call_runner PRIVATE oarlock_framework oarlock_operators nlohmann_json::nlohmann_json)

# It tells the linter how to read the example. A test builds that against the installed package.
add_library(predictor_example OBJECT EXCLUDE_FROM_ALL ../examples/predictor/predict.cc)
target_include_directories(predictor_example PRIVATE ../inference/include)

if(NOT OARLOCK_SANITIZE)
  add_subdirectory(stand_in)
endif()
