# needs: ruby
produce() { ruby -rfileutils -e 'FileUtils.mkdir_p("a/b"); File.write("a/b/f", "x" * 999); FileUtils.cp("a/b/f", "g"); File.open("open", "w").print("left")'; }
consume() { ruby -e 'p File.size("g"), Dir.glob("**/*").sort, File.read("a/b/f").size, IO.readlines("open")'; }
