package peers.flink;

import java.util.HashMap;
import java.util.Map;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Sums changes before the shuffle, as the mini-batches and local-global aggregation of Flink SQL do. It
 * needs no state, since it empties itself before each checkpoint's barrier.
 */
final class LocalSums extends AbstractStreamOperator<Change> implements OneInputStreamOperator<Change, Change> {
    private static final long serialVersionUID = 1;

    private record Cell(String item, String segment, int epochDay) {}

    private transient Map<Cell, Change> sums;

    @Override
    public void open() throws Exception {
        super.open();
        sums = new HashMap<>();
        getProcessingTimeService().scheduleWithFixedDelay(time -> flush(), Job.BATCH_MILLIS, Job.BATCH_MILLIS);
    }

    @Override
    public void processElement(StreamRecord<Change> element) {
        Change change = element.getValue();
        Cell cell = new Cell(change.item, change.segment, change.epochDay);
        Change sum = sums.get(cell);
        if (sum == null) {
            sums.put(cell, change.with(change.amount, change.events));
        } else {
            sum.amount += change.amount;
            sum.events += change.events;
        }
    }

    @Override
    public void prepareSnapshotPreBarrier(long checkpoint) {
        flush();
    }

    @Override
    public void finish() {
        flush();
    }

    private void flush() {
        sums.values().forEach(sum -> output.collect(new StreamRecord<>(sum)));
        sums.clear();
    }
}
