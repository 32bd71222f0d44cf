# 0.1.0/ is a frozen copy of that release's headers, sample port and examples. Nothing in it may
# change: what is built here from it must keep working with today's library.
add_library(lks_released_headers INTERFACE)
target_include_directories(lks_released_headers INTERFACE 0.1.0/include)

file(GLOB sample_sources 0.1.0/sample_port/*.c)
add_library(released_sample MODULE ${sample_sources})
target_compile_definitions(released_sample PRIVATE SAMPLE_EXACT=1)
target_compile_options(released_sample PRIVATE -O2)
add_library(released_one_kernel MODULE 0.1.0/one_kernel.c)
foreach(port released_sample released_one_kernel)
  set_target_properties(${port} PROPERTIES PREFIX "")
  target_link_libraries(${port} PRIVATE lks_released_headers Threads::Threads m)
endforeach()

add_executable(released_own_model 0.1.0/own_model.c)
add_executable(released_copied_table copied_table.c)
foreach(program released_own_model released_copied_table)
  # The library's file alone, since its target would bring today's headers.
  target_link_libraries(${program} PRIVATE lks_released_headers $<TARGET_FILE:lockstep> m)
  set_target_properties(${program} PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR})
  add_dependencies(${program} lockstep)
endforeach()
add_test(NAME released.copied_table COMMAND released_copied_table)
set_tests_properties(released.copied_table PROPERTIES LABELS released)

foreach(name port program interface)
  add_test(NAME released.${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(released.${name} PROPERTIES LABELS "released;scripts" TIMEOUT 14400)
endforeach()
