# What both toolchain files share. The environment names the target:
#   TIMLCY_ROOT    a folder with the board's usr/include and usr/lib
#   TIMLCY_PYTHON  the version of Python in it, such as 3.11
#   TIMLCY_CC      a vendor's compiler, in place of Debian's

set(CMAKE_SYSTEM_NAME Linux)
set(root "$ENV{TIMLCY_ROOT}")
set(headers "${root}/usr/include/python$ENV{TIMLCY_PYTHON}")
if(NOT EXISTS "${headers}/Python.h")
  message(FATAL_ERROR "${headers}/Python.h is missing; set TIMLCY_ROOT and TIMLCY_PYTHON")
endif()

# CC itself will not do: the build backend fills it with the host's compiler.
if("$ENV{TIMLCY_CC}" STREQUAL "")
  set(CMAKE_C_COMPILER ${triple}-gcc)
else()
  separate_arguments(CMAKE_C_COMPILER UNIX_COMMAND "$ENV{TIMLCY_CC}")
  set(CMAKE_SYSROOT "${root}")
endif()

# The host's Python runs Cython, and its headers would silently give the wrong size of pointer.
set(Python_INCLUDE_DIR "${headers}" CACHE PATH "The target's Python headers" FORCE)
# Debian's pyconfig.h forwards to a file in a folder for the architecture.
set(CMAKE_C_FLAGS_INIT "${cpu_flags} -idirafter \"${root}/usr/include\"")
