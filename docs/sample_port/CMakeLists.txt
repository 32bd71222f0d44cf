# A port to copy and change. It needs Lockstep's headers, and links nothing of Lockstep's.
cmake_minimum_required(VERSION 3.21)
project(sample_port LANGUAGES C)

option(SAMPLE_EXACT "Offer exact numerics, which needs float64" ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)
if(NOT TARGET lockstep::headers)
  find_package(lockstep REQUIRED CONFIG)
endif()

add_library(sample MODULE port.c streams.c communication.c kernels.c attention.c sums.c)
set_target_properties(sample PROPERTIES PREFIX "" C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_compile_definitions(sample PRIVATE SAMPLE_EXACT=$<BOOL:${SAMPLE_EXACT}>)
# A contracted multiply-add would change the bits (NUM-1).
target_compile_options(sample PRIVATE -ffp-contract=off)
target_link_libraries(sample PRIVATE lockstep::headers Threads::Threads m)
