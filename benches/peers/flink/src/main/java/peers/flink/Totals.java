package peers.flink;

import java.time.DayOfWeek;
import java.time.LocalDate;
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

    private record Place(int epochDay, String segment) {
        List<String> boards() {
            LocalDate date = LocalDate.ofEpochDay(epochDay);
            String day = "day:" + date;
            String week = "week:" + date.with(DayOfWeek.MONDAY);
            return segment == null ? List.of(day, week) : List.of(day, week, segmented(day), segmented(week));
        }

        private String segmented(String period) {
            return "segment:" + period + ":region:" + segment;
        }
    }

    private transient MapState<String, Long> scores;
    private transient Map<Place, List<String>> boardNames;

    @Override
    public void open(OpenContext context) {
        scores = getRuntimeContext().getMapState(new MapStateDescriptor<>("scores", String.class, Long.class));
        boardNames = new HashMap<>();
    }

    @Override
    public void processElement(Change change, Context context, Collector<Score> out) throws Exception {
        List<String> boards = boardNames.computeIfAbsent(new Place(change.epochDay, change.segment), Place::boards);
        int left = boards.size();
        for (String board : boards) {
            Long before = scores.get(board);
            long score = before == null ? change.amount : before + change.amount;
            scores.put(board, score);
            out.collect(new Score(board, change.item, score, --left == 0 ? change.events : 0));
        }
    }
}
