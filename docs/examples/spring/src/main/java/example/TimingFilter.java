package example;

import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.time.Instant;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.core.Ordered;
import org.springframework.core.annotation.Order;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;
import org.springframework.web.filter.OncePerRequestFilter;
import org.springframework.web.servlet.HandlerMapping;

/**
 * Publishes the duration of every request.
 *
 * <p>{@code KafkaTemplate.send} blocks or throws when the broker is away or its buffer is full. So a
 * request only offers its timing to a bounded queue, and a thread of the filter's own sends it. When
 * the queue is full the timing is dropped.
 */
@Component
@Order(Ordered.HIGHEST_PRECEDENCE + 1)
public class TimingFilter extends OncePerRequestFilter {
    public record RequestTimed(
            String type, String method, String route, String path, int status, double durationMs, Instant occurredAt) {}

    private final BlockingQueue<RequestTimed> queue = new ArrayBlockingQueue<>(10_000);
    private final AtomicLong dropped = new AtomicLong();
    private final Thread sender;

    public TimingFilter(KafkaTemplate<String, Object> kafka) {
        sender = new Thread(() -> send(kafka), "request-timings");
        sender.setDaemon(true);
        sender.start();
    }

    @Override
    protected void doFilterInternal(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
            throws ServletException, IOException {
        long start = System.nanoTime();
        try {
            chain.doFilter(request, response);
        } catch (ServletException | IOException | RuntimeException | Error failure) {
            // The response still says 200: the container sets 500 only after the filters have returned.
            offer(request, response.isCommitted() ? response.getStatus() : 500, start);
            throw failure;
        }
        if (request.isAsyncStarted()) {
            request.getAsyncContext().addListener(new Completion(() -> offer(request, response.getStatus(), start)));
        } else {
            offer(request, response.getStatus(), start);
        }
    }

    @Override
    public void destroy() {
        sender.interrupt();
    }

    private void offer(HttpServletRequest request, int status, long start) {
        double durationMs = (System.nanoTime() - start) / 1e6;
        // The handler of static files matches every unknown path as "/**", which is no route.
        Object pattern = request.getAttribute(HandlerMapping.BEST_MATCHING_PATTERN_ATTRIBUTE);
        String route = pattern == null || pattern.equals("/**") ? null : pattern.toString();
        String path = request.getRequestURI();
        var timing =
                new RequestTimed("request.timed", request.getMethod(), route, path, status, durationMs, Instant.now());
        if (!queue.offer(timing)) {
            dropped.incrementAndGet();
        }
    }

    private void send(KafkaTemplate<String, Object> kafka) {
        while (!Thread.currentThread().isInterrupted()) {
            try {
                kafka.send("request-timings", queue.take());
            } catch (InterruptedException stopping) {
                return;
            } catch (RuntimeException failure) {
                logger.warn("Could not publish a request timing: " + failure.getMessage());
            }
            long lost = dropped.getAndSet(0);
            if (lost > 0) {
                logger.warn("Dropped " + lost + " request timings: the queue was full");
            }
        }
    }

    /** An asynchronous request ends after the filter has returned. */
    private record Completion(Runnable action) implements AsyncListener {
        @Override
        public void onComplete(AsyncEvent event) {
            action.run();
        }

        @Override
        public void onStartAsync(AsyncEvent event) {
            event.getAsyncContext().addListener(this);
        }

        @Override
        public void onTimeout(AsyncEvent event) {}

        @Override
        public void onError(AsyncEvent event) {}
    }
}
