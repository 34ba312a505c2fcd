# Tuned for the Cortex-A15, with only the instructions that every hard-float ARMv7 has.
# CMakeLists.txt turns NEON on for the NEON kernels alone.
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(triple arm-linux-gnueabihf)
set(cpu_flags "-march=armv7-a -mtune=cortex-a15 -mfpu=vfpv3-d16 -mfloat-abi=hard")
include("${CMAKE_CURRENT_LIST_DIR}/target.cmake")
