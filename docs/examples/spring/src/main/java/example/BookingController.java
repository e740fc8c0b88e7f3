package example;

import java.time.Instant;
import java.util.UUID;
import org.springframework.http.HttpStatus;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;

@RestController
public class BookingController {
    /** JsonSerializer writes an Instant as decimal epoch seconds, which tallyd reads as it stands. */
    public record ReservationCreated(String type, String reservationId, long accommodationId, Instant reservedAt) {}

    public record Room(long id, String name) {}

    private final KafkaTemplate<String, Object> kafka;

    public BookingController(KafkaTemplate<String, Object> kafka) {
        this.kafka = kafka;
    }

    /**
     * A real service publishes once its transaction has committed, or through an outbox. When in
     * doubt, send again: tallyd counts a reservation id once.
     */
    @PostMapping("/reservations")
    @ResponseStatus(HttpStatus.CREATED)
    public ReservationCreated reserve(@RequestParam("accommodationId") long accommodationId) {
        String id = UUID.randomUUID().toString();
        var event = new ReservationCreated("reservation.created", id, accommodationId, Instant.now());
        kafka.send("reservations", id, event).join();
        return event;
    }

    /** Room 0 throws, to show that such a request is timed as a 500. */
    @GetMapping("/rooms/{id}")
    public Room room(@PathVariable("id") long id) {
        if (id == 0) {
            throw new IllegalStateException("room 0 is out of order");
        }
        return new Room(id, "Room " + id);
    }
}
