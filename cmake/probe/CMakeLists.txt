# Asks what is installed without keeping it: imported targets end with this folder, and the cached paths are dropped.
get_directory_property(cached_before CACHE_VARIABLES)
tfx_find_dependencies()
get_directory_property(cached CACHE_VARIABLES)
list(REMOVE_ITEM cached ${cached_before})
foreach(variable IN LISTS cached)
  unset(${variable} CACHE)
endforeach()
# Once the environment is in use, its cached paths make everything look installed.
if(tfx_missing OR TFX_NEEDS_CONDA)
  set(TFX_NEEDS_CONDA TRUE CACHE INTERNAL "")
endif()
