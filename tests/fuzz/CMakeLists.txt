# One libFuzzer target for each reader of untrusted bytes.
