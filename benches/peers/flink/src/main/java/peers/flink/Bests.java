package peers.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * A player's best points on the daily and weekly boards. All points are kept, so that the second best can
 * come back, and a score is passed on only when it changes.
 *
 * <p>A game has at least one point. So the ledger's amount is positive for a new game, negative for a
 * retracted game, and 0 for an event that changes nothing.
 */
final class Bests extends KeyedProcessFunction<String, Change, Score> {
    private static final long serialVersionUID = 1;

    private transient MapState<String, SortedPoints> pointsByBoard;
    private transient Map<Place, List<String>> boardNames;

    @Override
    public void open(OpenContext context) {
        var descriptor = new MapStateDescriptor<>("points", String.class, SortedPoints.class);
        pointsByBoard = getRuntimeContext().getMapState(descriptor);
        boardNames = new HashMap<>();
    }

    @Override
    public void processElement(Change change, Context context, Collector<Score> out) throws Exception {
        if (change.amount != 0) {
            for (String board : boardNames.computeIfAbsent(new Place(change.epochDay, null), Place::boards)) {
                apply(change, board, out);
            }
        }
        out.collect(Score.progress(change.events));
    }

    private void apply(Change change, String board, Collector<Score> out) throws Exception {
        SortedPoints points = pointsByBoard.get(board);
        if (points == null) {
            points = new SortedPoints();
        }

        int before = points.best();
        if (change.amount > 0) {
            points.add((int) change.amount);
        } else {
            points.remove((int) -change.amount);
        }
        pointsByBoard.put(board, points);

        if (points.best() != before) {
            out.collect(new Score(board, change.item, points.best(), 0));
        }
    }
}
