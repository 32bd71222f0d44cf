add_executable(pytorch.answers test_answers.c)
target_link_libraries(pytorch.answers PRIVATE lks_test_support)
add_test(NAME pytorch.answers COMMAND pytorch.answers)
set_tests_properties(pytorch.answers PROPERTIES LABELS pytorch)

# Little of it is C, so instrumented builds would learn nothing from running it again.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  add_test(NAME pytorch.port
           COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/test_port.sh $<TARGET_FILE:lockstep_cli>)
  set_tests_properties(pytorch.port PROPERTIES LABELS pytorch SKIP_RETURN_CODE 77)
endif()
