add_executable(pytorch.answers test_answers.c)
target_link_libraries(pytorch.answers PRIVATE lks_test_support)
add_test(NAME pytorch.answers COMMAND pytorch.answers)
set_tests_properties(pytorch.answers PROPERTIES LABELS pytorch)
