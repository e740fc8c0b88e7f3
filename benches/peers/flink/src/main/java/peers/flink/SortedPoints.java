package peers.flink;

import java.util.Arrays;

/**
 * An ordered multiset of points. A sorted array is a POJO's field, which a checkpoint copies at once. The
 * busiest player has some 25,000 games a week, so an insertion moves at most 100 KB.
 */
public final class SortedPoints {
    public int[] points = new int[2];
    public int size;

    void add(int value) {
        if (size == points.length) {
            points = Arrays.copyOf(points, size * 2);
        }

        int found = Arrays.binarySearch(points, 0, size, value);
        int index = found < 0 ? -found - 1 : found;
        System.arraycopy(points, index, points, index + 1, size - index);
        points[index] = value;
        size++;
    }

    /** The value must have been added. */
    void remove(int value) {
        int index = Arrays.binarySearch(points, 0, size, value);
        System.arraycopy(points, index + 1, points, index, size - index - 1);
        size--;
    }

    /** Is 0 once the set is empty, which makes the sink remove the player. */
    int best() {
        return size == 0 ? 0 : points[size - 1];
    }
}
