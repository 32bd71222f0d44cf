add_library(cpu_library MODULE cpu_library.c)
set_target_properties(cpu_library PROPERTIES PREFIX "")
target_link_libraries(cpu_library PRIVATE lks_cpu)
add_dependencies(layers.loader cpu_library lockstep)
target_compile_definitions(layers.loader PRIVATE
  PORT_LIBRARY="$<TARGET_FILE:cpu_library>" LOCKSTEP_LIBRARY="$<TARGET_FILE:lockstep>")
add_dependencies(cli.diff lockstep_cli sample)

add_test(NAME ports.sample COMMAND lockstep_cli conform --quick --port $<TARGET_FILE:sample>)
set_tests_properties(ports.sample PROPERTIES LABELS ports)
add_test(NAME ports.vendor
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_vendor.sh ${PROJECT_BINARY_DIR})
set_tests_properties(ports.vendor PROPERTIES LABELS scripts)
