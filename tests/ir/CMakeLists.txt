foreach(name fold_test index_test index_map_test layout_test)
  stair_unit_test(${name} stair_ir)
endforeach()
