# needs: Rscript
produce() { Rscript -e 'x <- data.frame(a = 1:100); write.csv(x, "x.csv"); saveRDS(x, "x.rds"); save(x, file = "x.RData")'; }
consume() { Rscript -e 'load("x.RData"); print(c(sum(x), sum(read.csv("x.csv")), sum(readRDS("x.rds")), file.size("x.csv"))); Sys.glob("*.r*"); list.files()'; }
