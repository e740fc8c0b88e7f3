package peers.flink;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** An item's scores on the daily and weekly boards, overall and in each segment. */
final class Totals extends KeyedProcessFunction<String, Change, Score> {
    private static final long serialVersionUID = 1;

    private final boolean isWeeklyOnly;
    private transient MapState<String, Long> scores;
    private transient Map<Place, List<String>> boardNames;

    Totals(boolean isWeeklyOnly) {
        this.isWeeklyOnly = isWeeklyOnly;
    }

    @Override
    public void open(OpenContext context) {
        scores = getRuntimeContext().getMapState(new MapStateDescriptor<>("scores", String.class, Long.class));
        boardNames = new HashMap<>();
    }

    @Override
    public void processElement(Change change, Context context, Collector<Score> out) throws Exception {
        List<String> boards = boardNames.computeIfAbsent(new Place(change.epochDay, change.segment), this::boardsOf);
        int left = boards.size();
        for (String board : boards) {
            Long before = scores.get(board);
            long score = before == null ? change.amount : before + change.amount;
            scores.put(board, score);
            out.collect(new Score(board, change.item, score, --left == 0 ? change.events : 0));
        }
    }

    private List<String> boardsOf(Place place) {
        return isWeeklyOnly ? List.of(place.weeklyBoard()) : place.boards();
    }
}
