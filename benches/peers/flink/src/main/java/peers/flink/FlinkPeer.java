package peers.flink;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/**
 * Apache Flink, keeping a ranking in Redis. Its arguments are the brokers, Redis's URL and a directory
 * for checkpoints. The driver steers it by lines on standard input, so that one warm JVM serves several
 * runs. Each line gets one line in reply.
 *
 * <pre>
 * start NAMESPACE timings|reservations|order-lines|orders|games|visits TOPIC
 * progress TOPIC
 * stop
 * </pre>
 */
public final class FlinkPeer {
    private FlinkPeer() {}

    public static void main(String[] arguments) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        try {
            obey(arguments[0], URI.create(arguments[1]), Path.of(arguments[2]));
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void obey(String brokers, URI redis, Path checkpoints) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Job job = null;
        System.out.println("ready");
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] words = line.split(" ");
            String reply = "ok";
            switch (words[0]) {
                case "start" -> {
                    collectEarlierJobs();
                    job = new Job(brokers, redis, checkpoints, words[1], words[2], words[3]);
                }
                case "progress" -> reply = Long.toString(job.progress());
                case "stop" -> job.stop();
                default -> throw new IllegalArgumentException("unknown command: " + line);
            }
            System.out.println(reply);
        }
    }

    /** Their state outlives one collection, and would otherwise be collected on this job's clock. */
    private static void collectEarlierJobs() throws InterruptedException {
        System.gc();
        Thread.sleep(100);
        System.gc();
    }
}
