task.class_path: hoplight.links.LinkTask
