package peers.flink;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Keeps the lines of each order's greatest version, and takes out the lines of the version before. */
final class OrderLedger extends KeyedProcessFunction<String, Order, Change> {
    /**
     * An order's changes reach different sinks, and the order is done only when all are stored. So an
     * order's progress is divided into this many shares, of which each change carries at least one.
     */
    static final int SHARES = 1000;

    private static final long serialVersionUID = 1;

    private transient ValueState<Order> counted;

    @Override
    public void open(OpenContext context) {
        counted = getRuntimeContext().getState(new ValueStateDescriptor<>("counted", Order.class));
    }

    @Override
    public void processElement(Order order, Context context, Collector<Change> out) throws Exception {
        List<Change> changes = new ArrayList<>();
        Order before = counted.value();
        if (before == null || before.version < order.version) {
            if (before != null) {
                addLines(changes, before, -1);
            }
            addLines(changes, order, 1);
            counted.update(order.copyForState());
        }

        if (changes.isEmpty()) {
            // This change carries only progress. The sink removes a score of 0.
            changes.add(new Change("", null, order.epochDay, 0, 1));
        }
        changes.get(0).events += SHARES - changes.size();
        changes.forEach(out::collect);
    }

    private static void addLines(List<Change> changes, Order order, int sign) {
        for (int line = 0; line < order.items.length; line++) {
            changes.add(new Change(order.items[line], order.segment, order.epochDay, sign * order.amounts[line], 1));
        }
    }
}
