# needs: java
produce() { cat > "$SCRATCH/P.java" <<'END'
import java.io.*; import java.nio.channels.*; import java.nio.file.*;
class P { public static void main(String[] a) throws Exception {
    Files.createDirectories(Path.of("d")); Files.writeString(Path.of("d/nio"), "nio");
    try (var w = new FileWriter("io")) { w.write("io"); }
    Files.move(Files.writeString(Files.createTempFile(Path.of("."), "t", ""), "moved"), Path.of("moved"), StandardCopyOption.ATOMIC_MOVE);
    try (var f = new RandomAccessFile("mapped", "rw")) { f.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, 3).put("map".getBytes()); }
} }
END
    java "$SCRATCH/P.java"
}
consume() { cat > "$SCRATCH/C.java" <<'END'
import java.io.*; import java.nio.file.*;
class C { public static void main(String[] a) throws Exception {
    System.out.println(new File("io").length() + new BufferedReader(new FileReader("io")).readLine());
    for (var p : Files.walk(Path.of(".")).sorted().toList()) if (Files.isRegularFile(p)) System.out.println(p + Files.readString(p));
} }
END
    java "$SCRATCH/C.java"
}
