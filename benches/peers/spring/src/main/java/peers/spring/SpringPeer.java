package peers.spring;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/**
 * The usual hand-written design. The driver steers it by lines on standard input, so that one warm
 * JVM serves several runs. Each line gets one line in reply.
 *
 * <pre>
 * start NAMESPACE plain|tuned timings|reservations TOPIC
 * progress TOPIC
 * stop
 * </pre>
 */
@SpringBootApplication
public class SpringPeer {
    public static void main(String[] arguments) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        try {
            obey(SpringApplication.run(SpringPeer.class, arguments).getBean(Listeners.class), replies);
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void obey(Listeners listeners, PrintStream replies) throws IOException {
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        replies.println("ready");
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] words = line.split(" ");
            String reply = "ok";
            switch (words[0]) {
                case "start" ->
                        listeners.start(words[1], words[2].equals("tuned"), words[3].equals("timings"), words[4]);
                case "progress" -> reply = Long.toString(listeners.progress(words[1]));
                case "stop" -> listeners.stop();
                default -> throw new IllegalArgumentException("unknown command: " + line);
            }
            replies.println(reply);
        }
    }
}
