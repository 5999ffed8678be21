# One libFuzzer target for each reader of untrusted bytes.
stair_fuzzer(artifact stair_runtime)
stair_fuzzer(tensor stair_tensor_files)
stair_fuzzer(ir_text stair_ir)
stair_fuzzer(onnx stair_frontend)
stair_fuzzer(torch stair_frontend)
stair_fuzzer(ptx stair_emulator)
