package peers.streams;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/**
 * Kafka Streams with exactly-once processing. Its arguments are the brokers and a state directory.
 * The driver steers it by lines on standard input, so that one warm JVM serves several runs. Each
 * line gets one line in reply.
 *
 * <pre>
 * start NAMESPACE timings|timings-with-ids|reservations TOPIC [KIND TOPIC]
 * progress TOPIC
 * counts TOPIC
 * stop
 * </pre>
 */
public final class StreamsPeer {
    private StreamsPeer() {}

    public static void main(String[] arguments) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        try {
            obey(arguments[0], arguments[1]);
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void obey(String brokers, String stateDirectory) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Run run = null;
        System.out.println("ready");
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] words = line.split(" ");
            String reply = "ok";
            switch (words[0]) {
                case "start" -> run = new Run(brokers, stateDirectory, words[1], kindsByTopic(words));
                case "progress" -> reply = Long.toString(run.progress(words[1]));
                case "counts" -> reply = new ObjectMapper().writeValueAsString(run.counts(words[1]));
                case "stop" -> run.stop();
                default -> throw new IllegalArgumentException("unknown command: " + line);
            }
            System.out.println(reply);
        }
    }

    private static Map<String, String> kindsByTopic(String[] words) {
        Map<String, String> kinds = new HashMap<>();
        for (int index = 2; index < words.length; index += 2) {
            kinds.put(words[index + 1], words[index]);
        }
        return kinds;
    }
}
