# A project of its own. docs/serving.md says how to install the package that it finds.
cmake_minimum_required(VERSION 3.22)
project(predict LANGUAGES CXX)

find_package(Oarlock 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(predict predict.cc)
target_link_libraries(predict PRIVATE Oarlock::predictor Threads::Threads)
