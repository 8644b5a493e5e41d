oarlock_library(oarlock_io oarlock_framework nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::zstd)
target_link_libraries(oarlock_io PRIVATE Eigen3::Eigen)
