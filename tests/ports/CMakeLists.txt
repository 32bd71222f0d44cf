add_library(cpu_library MODULE cpu_library.c)
set_target_properties(cpu_library PROPERTIES PREFIX "")
target_link_libraries(cpu_library PRIVATE lks_cpu)
add_dependencies(layers.loader cpu_library lockstep)
target_compile_definitions(layers.loader PRIVATE
  PORT_LIBRARY="$<TARGET_FILE:cpu_library>" LOCKSTEP_LIBRARY="$<TARGET_FILE:lockstep>")
add_dependencies(cli.diff lockstep_cli sample)

add_executable(ports.declining test_declining.c)
target_link_libraries(ports.declining PRIVATE lks_test_support ${CMAKE_DL_LIBS})
add_dependencies(ports.declining one_kernel sample cpu_library)
target_compile_definitions(ports.declining PRIVATE EXAMPLE_LIBRARY="$<TARGET_FILE:one_kernel>"
  SAMPLE_LIBRARY="$<TARGET_FILE:sample>" CPU_LIBRARY="$<TARGET_FILE:cpu_library>")
add_test(NAME ports.declining COMMAND ports.declining)

set(small conform --max-cost 0)
add_test(NAME ports.sample COMMAND lockstep_cli ${small} --quick --port $<TARGET_FILE:sample>)
add_test(NAME ports.plain COMMAND lockstep_cli ${small} --quick --port-option kernels=plain)
set_tests_properties(ports.declining ports.sample ports.plain PROPERTIES LABELS ports)

add_test(NAME ports.vendor
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_vendor.sh ${PROJECT_BINARY_DIR})
set_tests_properties(ports.vendor PROPERTIES LABELS scripts)
