headrace_test(monitor headrace_whole nlohmann_json::nlohmann_json)
headrace_rerun(monitor opencl FILTER Recording.*:RecordedRuns.*:Calibration.* ENVIRONMENT HEADRACE_TEST_DEVICE=opencl:0)
headrace_rerun(monitor stand_in FILTER Recording.*:RecordedRuns.*:Sensors.*:Calibration.* ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:0)
headrace_rerun(monitor harsh_stand_in FILTER Recording.*:RecordedRuns.* ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:1)
