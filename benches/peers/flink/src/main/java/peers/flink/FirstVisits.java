package peers.flink;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * Lets only a viewer's first visit to a page in a week count. The viewer is part of the key, as in the split
 * distinct aggregation of Flink SQL, so a popular page does not load one subtask alone.
 */
final class FirstVisits extends KeyedProcessFunction<String, Change, Change> {
    private static final long serialVersionUID = 1;

    private transient ValueState<Boolean> seen;

    static String key(Change visit) {
        return visit.id + '|' + visit.epochDay + '|' + visit.item;
    }

    @Override
    public void open(OpenContext context) {
        seen = getRuntimeContext().getState(new ValueStateDescriptor<>("seen", Boolean.class));
    }

    @Override
    public void processElement(Change visit, Context context, Collector<Change> out) throws Exception {
        if (seen.value() != null) {
            out.collect(visit.with(0, 1));
            return;
        }
        seen.update(true);
        out.collect(visit);
    }
}
