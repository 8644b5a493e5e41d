oarlock_library(oarlock_inference oarlock_framework oarlock_io)

if(SKBUILD)
  return()
endif()

# liboarlock_predictor.so: what a C++ program links to run a model. It exports only include/oarlock/predictor.h.
add_library(predictor SHARED $<TARGET_OBJECTS:oarlock_inference>)
target_link_libraries(predictor PRIVATE oarlock_framework oarlock_operators oarlock_io)
target_link_options(predictor PRIVATE LINKER:--as-needed)
target_compile_features(predictor INTERFACE cxx_std_17)
set_target_properties(predictor PROPERTIES OUTPUT_NAME oarlock_predictor VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Oarlock)
write_basic_package_version_file(OarlockConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS predictor EXPORT Oarlock LIBRARY COMPONENT predictor INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE COMPONENT predictor)
install(EXPORT Oarlock NAMESPACE Oarlock:: FILE OarlockConfig.cmake DESTINATION ${package} COMPONENT predictor)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/OarlockConfigVersion.cmake DESTINATION ${package} COMPONENT predictor)
