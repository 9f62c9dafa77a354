import java.io.File;
import java.util.Arrays;
import java.util.stream.IntStream;

/** Calls chmod 2,000 times from several threads, in code that gets compiled, meets null and is collected. */
public class Compiled {
  static long work(int task) {
    long sum = 0;
    for (int i = 0; i < 500_000; i++) {
      String text = i % 100_000 == 99_999 ? null : Integer.toString(i);
      try {
        sum += text.length();
      } catch (NullPointerException expected) {
        sum += task;
      }
      if (i % 1000 == 0 && !new File(".").setReadable(true)) throw new IllegalStateException("chmod failed");
    }
    System.gc();
    return sum;
  }

  public static void main(String[] arguments) {
    System.out.println(Arrays.toString(IntStream.range(0, 4).parallel().mapToLong(Compiled::work).toArray()));
    System.out.println("done");
  }
}
