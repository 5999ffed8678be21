# An application as a user would write it. The test copies it out of the tree and puts the models beside it.
cmake_minimum_required(VERSION 3.20)
project(Consumer LANGUAGES C CXX)
find_package(Stair 0.1 REQUIRED COMPONENTS runtime runtime_static compiler)

add_executable(embedded embedded.c)
stair_add_model(embedded models/dense.onnx --dim batch=1..8 --bind bias=models/bias.npy ARCH sm_80 sm_90
                OPTIONS --set codegen.cubin=0 ${MORE_OPTIONS})
target_link_libraries(embedded ${CMAKE_DL_LIBS})

add_executable(compiling compiling.cc)
target_link_libraries(compiling PRIVATE Stair::runtime Stair::compiler)
