# Findings are about real time, so these have the machine to themselves.
headrace_test(findings headrace_whole PROPERTIES RUN_SERIAL ON)
if(HEADRACE_SANITIZE)
  target_compile_definitions(findings_test PRIVATE HEADRACE_SANITIZED)
endif()
