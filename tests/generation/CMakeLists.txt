headrace_test(generation headrace_whole headrace_protozero)
target_sources(generation_test PRIVATE ../io/model_writer.cpp)

set(on_device FILTER Sequences.*:SharedSteps.*:Stopping.*:Decoding.*)
headrace_rerun(generation opencl ${on_device} ENVIRONMENT HEADRACE_TEST_DEVICE=opencl:0)
headrace_rerun(generation harsh_stand_in ${on_device} ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:0)
headrace_rerun(generation metal_stand_in ${on_device} ENVIRONMENT HEADRACE_TEST_DEVICE=metal:0)
