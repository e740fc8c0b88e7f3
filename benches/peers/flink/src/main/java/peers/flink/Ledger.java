package peers.flink;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Keeps each id's greatest version, and takes back what the one before it added. */
final class Ledger extends KeyedProcessFunction<String, Change, Change> {
    private static final long serialVersionUID = 1;

    private transient ValueState<Change> counted;

    @Override
    public void open(OpenContext context) {
        counted = getRuntimeContext().getState(new ValueStateDescriptor<>("counted", Change.class));
    }

    @Override
    public void processElement(Change change, Context context, Collector<Change> out) throws Exception {
        Change before = counted.value();
        if (before != null && before.version >= change.version) {
            out.collect(change.with(0, 1));
            return;
        }
        if (before != null) {
            out.collect(before.with(-before.amount, 0));
        }
        // With object reuse, state must not hold on to an input.
        counted.update(change.with(change.amount, 0).identified(null, change.version));
        out.collect(change);
    }
}
