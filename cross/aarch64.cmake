# Any 64-bit ARM core, from the Cortex-A53 on.
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(triple aarch64-linux-gnu)
set(cpu_flags "-march=armv8-a")
include("${CMAKE_CURRENT_LIST_DIR}/target.cmake")
