# lockstep_add_conformance_tests(NAME PORT port [QUICK] [ARGUMENTS flag...])
#
# Adds the conformance suite to CTest, with the label "conformance": a test NAME.CHAPTER for each
# chapter, or with QUICK the one test NAME.quick. `port` is a library's target, its path, cpu or
# cuda. ARGUMENTS go to `lockstep conform`. Each test leaves TEST.xml and TEST.html in the current
# binary folder.
function(lockstep_add_conformance_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "QUICK" "PORT" "ARGUMENTS")
  if(NOT ARG_PORT OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR
      "usage: lockstep_add_conformance_tests(NAME PORT port [QUICK] [ARGUMENTS flag...])")
  endif()
  if(TARGET ${ARG_PORT})
    set(ARG_PORT $<TARGET_FILE:${ARG_PORT}>)
  endif()
  set(parts port numerics initialisation training execution shapes sharding offloading schedules)
  if(ARG_QUICK)
    set(parts quick)
  endif()
  foreach(part IN LISTS parts)
    set(selection --filter ${part})
    if(ARG_QUICK)
      set(selection --quick)
    endif()
    add_test(NAME ${name}.${part}
      COMMAND lockstep::program conform --port ${ARG_PORT} ${selection} ${ARG_ARGUMENTS}
              --junit ${name}.${part}.xml --html ${name}.${part}.html)
    set_tests_properties(${name}.${part} PROPERTIES LABELS conformance)
  endforeach()
endfunction()
