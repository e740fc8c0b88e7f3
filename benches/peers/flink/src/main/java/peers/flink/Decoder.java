package peers.flink;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.DayOfWeek;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.util.List;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Reads only the fields that the ranking needs. */
final class Decoder<T> extends AbstractDeserializationSchema<T> {
    private static final long serialVersionUID = 1;
    private static final ZoneId ZONE = ZoneId.of("Asia/Seoul");

    private final Class<? extends Event<T>> type;
    private transient ObjectReader reader;

    private Decoder(Class<? extends Event<T>> type, Class<T> decoded) {
        super(decoded);
        this.type = type;
    }

    static Decoder<Change> ofChanges(String kind) {
        Class<? extends Event<Change>> type = switch (kind) {
            case "timings" -> View.class;
            case "reservations" -> Reservation.class;
            case "order-lines" -> OrderLine.class;
            case "games" -> Game.class;
            case "visits" -> Visit.class;
            default -> throw new IllegalArgumentException("unknown kind: " + kind);
        };
        return new Decoder<>(type, Change.class);
    }

    static Decoder<Order> ofOrders() {
        return new Decoder<>(WholeOrder.class, Order.class);
    }

    @Override
    public void open(InitializationContext context) {
        reader = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES).readerFor(type);
    }

    @Override
    public T deserialize(byte[] value) throws IOException {
        return reader.<Event<T>>readValue(value).decoded();
    }

    private static int day(String time) {
        return (int) OffsetDateTime.parse(time).atZoneSameInstant(ZONE).toLocalDate().toEpochDay();
    }

    private static long cents(BigDecimal unitPrice, long quantity) {
        BigDecimal price = unitPrice.multiply(BigDecimal.valueOf(quantity));
        return price.movePointRight(2).setScale(0, RoundingMode.HALF_UP).longValueExact();
    }

    interface Event<T> {
        T decoded();
    }

    record View(String route, String occurredAt) implements Event<Change> {
        @Override
        public Change decoded() {
            return new Change(route, null, day(occurredAt), 1, 1);
        }
    }

    /** A cancellation is a later version that is worth nothing, so it may come first. */
    record Reservation(String type, String reservationId, String accommodationId, String reservedAt)
            implements Event<Change> {
        @Override
        public Change decoded() {
            boolean cancelled = type.equals("reservation.cancelled");
            return new Change(accommodationId, null, day(reservedAt), cancelled ? 0 : 1, 1)
                    .identified(reservationId, cancelled ? 1 : 0);
        }
    }

    /** A void game is a later version that is worth nothing. */
    record Game(String gameId, String status, String player, int points, String playedAt) implements Event<Change> {
        @Override
        public Change decoded() {
            boolean isVoid = status.equals("VOID");
            return new Change(player, null, day(playedAt), isVoid ? 0 : points, 1).identified(gameId, isVoid ? 1 : 0);
        }
    }

    /** Only weeks are ranked, so a visit is dated to its Monday. */
    record Visit(String page, String viewer, String viewedAt) implements Event<Change> {
        @Override
        public Change decoded() {
            LocalDate monday = LocalDate.ofEpochDay(day(viewedAt)).with(DayOfWeek.MONDAY);
            return new Change(page, null, (int) monday.toEpochDay(), 1, 1).identified(viewer, 0);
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
            implements Event<Change> {
        @Override
        public Change decoded() {
            long cents = cents(unitPrice, status.equals("REFUNDED") ? 0 : quantity);
            return new Change(sku, region, day(placedAt), cents, 1).identified(lineId, version);
        }
    }

    record Line(String sku, long quantity, BigDecimal unitPrice) {}

    /** A refund is a version without lines. */
    record WholeOrder(String orderId, long version, String status, String region, String placedAt, List<Line> lines)
            implements Event<Order> {
        @Override
        public Order decoded() {
            int count = status.equals("REFUNDED") ? 0 : lines.size();
            String[] items = new String[count];
            long[] amounts = new long[count];
            for (int index = 0; index < count; index++) {
                Line line = lines.get(index);
                items[index] = line.sku();
                amounts[index] = cents(line.unitPrice(), line.quantity());
            }
            return new Order(orderId, version, region, day(placedAt), items, amounts);
        }
    }
}
