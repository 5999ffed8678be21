stair_folder(support m)
