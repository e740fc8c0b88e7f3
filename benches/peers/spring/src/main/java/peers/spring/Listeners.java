package peers.spring;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ConsumerAwareRebalanceListener;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.stereotype.Component;
import peers.spring.Events.Keys;
import peers.spring.Events.Reservation;
import peers.spring.Events.Timing;

/**
 * The containers that {@code @KafkaListener} would make, built by hand so that each run gets a new
 * group. Offsets are committed after each poll, as by default: delivery is at least once.
 */
@Component
class Listeners {
    private static final int TUNED_THREADS = Math.min(4, Runtime.getRuntime().availableProcessors());

    private final String brokers;
    private final ObjectMapper json;
    private final PlainWriter plain;
    private final TunedWriter tuned;
    private final List<ConcurrentMessageListenerContainer<byte[], byte[]>> containers = new ArrayList<>();
    /** The next offset, by topic and partition. */
    private final Map<String, Map<Integer, Long>> positions = new HashMap<>();

    Listeners(
            @Value("${spring.kafka.bootstrap-servers}") String brokers,
            ObjectMapper json,
            PlainWriter plain,
            TunedWriter tuned) {
        this.brokers = brokers;
        this.json = json;
        this.plain = plain;
        this.tuned = tuned;
    }

    void start(String namespace, boolean batched, boolean timings, String topic) {
        Keys keys = new Keys(namespace);
        Map<Integer, Long> next = new ConcurrentHashMap<>();
        positions.put(topic, next);

        ContainerProperties properties = new ContainerProperties(topic);
        properties.setGroupId(namespace + "." + topic);
        if (batched) {
            properties.setMessageListener(batchListener(keys, timings, next));
        } else {
            properties.setMessageListener(recordListener(keys, timings, next));
        }
        // After a restart, a partition that was already finished delivers no record to tell of it.
        properties.setConsumerRebalanceListener(new ConsumerAwareRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Consumer<?, ?> consumer, Collection<TopicPartition> partitions) {
                partitions.forEach(partition -> next.put(partition.partition(), consumer.position(partition)));
            }
        });

        var container = new ConcurrentMessageListenerContainer<byte[], byte[]>(consumers(batched), properties);
        container.setBeanName(topic);
        container.setConcurrency(batched ? TUNED_THREADS : 1);
        container.start();
        containers.add(container);
    }

    long progress(String topic) {
        return positions.get(topic).values().stream().mapToLong(Long::longValue).sum();
    }

    void stop() {
        containers.forEach(container -> container.stop());
        containers.clear();
    }

    private MessageListener<byte[], byte[]> recordListener(Keys keys, boolean timings, Map<Integer, Long> next) {
        return message -> {
            if (timings) {
                plain.timing(keys, parse(message, Timing.class));
            } else {
                plain.reservation(keys, parse(message, Reservation.class));
            }
            next.put(message.partition(), message.offset() + 1);
        };
    }

    private BatchMessageListener<byte[], byte[]> batchListener(Keys keys, boolean timings, Map<Integer, Long> next) {
        return messages -> {
            if (timings) {
                tuned.timings(keys, messages.stream().map(message -> parse(message, Timing.class)).toList());
            } else {
                tuned.reservations(keys, messages.stream().map(message -> parse(message, Reservation.class)).toList());
            }
            messages.forEach(message -> next.put(message.partition(), message.offset() + 1));
        };
    }

    private <T> T parse(ConsumerRecord<byte[], byte[]> message, Class<T> type) {
        try {
            return json.readValue(message.value(), type);
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private ConsumerFactory<byte[], byte[]> consumers(boolean batched) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", brokers);
        settings.put("key.deserializer", ByteArrayDeserializer.class);
        settings.put("value.deserializer", ByteArrayDeserializer.class);
        settings.put("auto.offset.reset", "earliest");
        settings.put("max.poll.records", batched ? 5000 : 500);
        // A static member gets its partitions back at once after a crash.
        settings.put("group.instance.id", "bench");
        settings.put("session.timeout.ms", 6000);
        // The threads must have shared out the partitions before the timed part of a drain begins.
        settings.put("heartbeat.interval.ms", 100);
        return new DefaultKafkaConsumerFactory<>(settings);
    }
}
