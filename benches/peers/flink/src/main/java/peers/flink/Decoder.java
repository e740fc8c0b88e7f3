package peers.flink;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Reads only the fields that the ranking needs. */
final class Decoder extends AbstractDeserializationSchema<Change> {
    private static final long serialVersionUID = 1;
    private static final ZoneId ZONE = ZoneId.of("Asia/Seoul");

    private final Class<? extends Event> type;
    private transient ObjectReader reader;

    Decoder(String kind) {
        type = switch (kind) {
            case "timings" -> View.class;
            case "reservations" -> Reservation.class;
            case "orders" -> OrderLine.class;
            default -> throw new IllegalArgumentException("unknown kind: " + kind);
        };
    }

    @Override
    public void open(InitializationContext context) {
        reader = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES).readerFor(type);
    }

    @Override
    public Change deserialize(byte[] value) throws IOException {
        return reader.<Event>readValue(value).change();
    }

    private static int day(String time) {
        return (int) OffsetDateTime.parse(time).atZoneSameInstant(ZONE).toLocalDate().toEpochDay();
    }

    interface Event {
        Change change();
    }

    record View(String route, String occurredAt) implements Event {
        @Override
        public Change change() {
            return new Change(route, null, day(occurredAt), 1, 1);
        }
    }

    /** A cancellation is a later version that is worth nothing, so it may come first. */
    record Reservation(String type, String reservationId, String accommodationId, String reservedAt) implements Event {
        @Override
        public Change change() {
            boolean cancelled = type.equals("reservation.cancelled");
            return new Change(accommodationId, null, day(reservedAt), cancelled ? 0 : 1, 1)
                    .identified(reservationId, cancelled ? 1 : 0);
        }
    }

    record OrderLine(
            String lineId,
            long version,
            String status,
            String sku,
            long quantity,
            BigDecimal unitPrice,
            String region,
            String placedAt)
            implements Event {
        @Override
        public Change change() {
            BigDecimal price = unitPrice.multiply(BigDecimal.valueOf(status.equals("REFUNDED") ? 0 : quantity));
            long cents = price.movePointRight(2).setScale(0, RoundingMode.HALF_UP).longValueExact();
            return new Change(sku, region, day(placedAt), cents, 1).identified(lineId, version);
        }
    }
}
