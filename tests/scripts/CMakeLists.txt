# Each test_NAME.sh is the test scripts.NAME.
file(GLOB scripts CONFIGURE_DEPENDS test_*.sh)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_([^/]*)\\.sh$" "scripts.\\1" name ${script})
  add_test(NAME ${name} COMMAND bash ${script})
  set_tests_properties(${name} PROPERTIES LABELS scripts)
endforeach()
