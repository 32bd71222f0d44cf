# The manual's examples, as a project of their own: see install.md.
cmake_minimum_required(VERSION 3.21)
project(lockstep_examples LANGUAGES C)

if(NOT TARGET lockstep::lockstep)
  find_package(lockstep REQUIRED CONFIG)
endif()

add_executable(own_model own_model.c)
target_link_libraries(own_model PRIVATE lockstep::lockstep)

add_library(one_kernel MODULE one_kernel.c)
set_target_properties(one_kernel PROPERTIES PREFIX "")
# A contracted multiply-add would change the bits (NUM-1).
target_compile_options(one_kernel PRIVATE -ffp-contract=off)
target_link_libraries(one_kernel PRIVATE lockstep::headers m)

enable_testing()
add_test(NAME own_model COMMAND own_model)
add_test(NAME one_kernel
  COMMAND lockstep::program conform --port $<TARGET_FILE:one_kernel> --filter numerics/swiglu)
